extern const TYPE handlers[];
long probe(long x) { return ((long (*)(void))((const char *)BASE + handlers[x]))(); }
