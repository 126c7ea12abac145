"""The editable model of one slice, its address maps, OS-version policy, and the writer.

It may import `macho` and every layer below.
"""
