"""Infrastructure that every other package uses: errors, output files, parallelism, progress and seeds."""
