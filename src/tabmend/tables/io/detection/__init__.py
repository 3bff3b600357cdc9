"""Detection of a table's range, header, orientation, records and cell conventions in a text file or a sheet."""
