"""CSV, TSV and other delimited text: dialect detection, parsing and writing."""
