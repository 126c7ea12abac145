// A table that is indexed from a large number. The build picks that number so that the pointer lies inside a function.
const unsigned char levels[] = {17, 29, 43, 61};
const unsigned char *volatile biased_levels = levels - FIRST_INDEX;
volatile unsigned first_index = FIRST_INDEX;
