/* Computes under two callers. Its build sets LIGHT_MS, the time under one of them. */
#include "check.h"
#include "work.h"

static void burn(int ms) { BURN_MS(ms); }
static void heavy(void) { burn(600); }
static void light(void) { burn(LIGHT_MS); }

int main(void) {
  heavy();
  light();
  return 0;
}
