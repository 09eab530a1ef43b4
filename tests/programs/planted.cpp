// The C program with C++'s names, and with its frames' tables for exceptions.
#include "planted.c"
