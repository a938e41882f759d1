// For interfaces.py: prints the seconds in which a policy's header decides a file of f32 rows.
#include <stdio.h>
#include <time.h>

#include "policy.h"

enum { ROWS = 1024 };

int main(int count, char** words) {
  static float rows[ROWS][POLICY_COLUMNS];
  FILE* file = count == 2 ? fopen(words[1], "rb") : NULL;
  if (!file) return 1;
  volatile int decision = 0;
  clock_t ticks = 0;
  for (size_t read; (read = fread(rows, sizeof *rows, ROWS, file));) {
    const clock_t started = clock();
    for (size_t row = 0; row < read; ++row) decision = policy_decide(rows[row]);
    ticks += clock() - started;
  }
  printf("%g\n", (double)ticks / CLOCKS_PER_SEC);
  return decision < POLICY_DEFER;
}
