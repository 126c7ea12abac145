// Takes the place of one function in the list or record that names it. image/timed.py describes its entry.

    adrp    x16, 0                      // Becomes the entry.
    add     x16, x16, #0
wrapper:
    b       wrapper                     // Becomes time_call.
