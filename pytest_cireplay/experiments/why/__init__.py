"""`cireplay why`: finds the cause of each failure of the failed cells.

`failures` lists the distinct failures. For each, `search` reproduces it (`reproduction`) and calls the
`detectors` in order of priority. A detector runs variants of the cell until one changes the result.
"""
