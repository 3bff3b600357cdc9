"""Reading and writing table files. `formats` maps each file extension to its reader and writer."""
