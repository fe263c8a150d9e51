"""What runs on the node: Python 3.6, and the standard library only.

`build` joins these modules into one namespace. So they import each other only as `from ... import name`,
and no two of them define the same name.
"""
