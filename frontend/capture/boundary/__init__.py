"""The boundary between real Python objects and the interpreter's symbolic values. Start at `guards.py`.

- `guards`: how generated code fetches and checks an external value
- `inputs`: real objects to symbolic values and graph inputs
- `rebuild`: symbolic values to real objects, after the graph has run
- `constants`, `pytrees`: conversions both ways, for code that really runs during capture
"""
