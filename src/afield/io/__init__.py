"""Files to inputs, and results to files.

`formats` opens a table, `reading` gives its columns a meaning, and `output` writes.
The modules beside them say what an input, a label and a class are, whatever they came from.
"""
