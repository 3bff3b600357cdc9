"""Spreadsheet workbooks: reading .xlsx, .xlsm, .xls and .ods files, and creating or patching .xlsx files."""
