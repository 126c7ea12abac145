"""Plans `lazy` across the images of a process: which give up a link, and what the launch then goes without."""
