"""The editable model of one slice, the rules of each OS version, and the writer."""
