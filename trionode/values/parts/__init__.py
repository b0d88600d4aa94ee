"""Parts of an object, made from only the bytes that they need.

``outline`` parses an object's head into its value, with a *stub* for each thing whose bytes lie further on.
``selection`` picks items and rows of that, and ``assembly`` says which bytes those need, and then makes them.
"""
