"""The data files of SPSS, Stata and SAS, with their value labels, missing codes and time formats."""
