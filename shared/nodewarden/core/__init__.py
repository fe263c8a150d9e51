"""The rules. Records and a time go in; records and intended actions come out."""
