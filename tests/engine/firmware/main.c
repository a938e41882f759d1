/* Firmware that decides the rows which are linked in, and prints what it decided and the stack that
 * this took. It runs on an ATmega under simavr, and on a Cortex-M under QEMU. */
#include "policy.h"

extern const unsigned char rows[], rows_end[];

#ifdef __AVR__
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/sleep.h>

#define READ(at) pgm_read_byte(at)

static void put(char character) {
  UCSR0B = 1 << TXEN0;
  while (!(UCSR0A & 1 << UDRE0)) continue;
  UDR0 = (unsigned char)character;
}

static void stop(void) {
  cli();
  sleep_mode();
}
#else
#define READ(at) (*(at))

static void semihost(int call, const void* argument) {
  register int r0 __asm__("r0") = call;
  register const void* r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void put(char character) { semihost(3, &character); }
static void stop(void) { semihost(0x18, (const void*)0x20026); }

int main(void);
void _start(void) {
  *(volatile unsigned*)0xe000ed88 |= 0xfu << 20; /* This turns any FPU on. */
  __asm__ volatile("dsb\nisb");
  main();
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20010000, _start};
#endif

static void print(const char* text) {
  while (*text) put(*text++);
  put('\n');
}

/* As a word of lower-case letters, which no message of a simulator's looks like. */
static void print_number(char kind, int number) {
  const char text[] = {'@',
                       kind,
                       (char)('a' + number / 4096),
                       (char)('a' + number / 256 % 16),
                       (char)('a' + number / 16 % 16),
                       (char)('a' + number % 16),
                       0};
  print(text);
}

#ifdef BYTES
typedef unsigned char Value;
__attribute__((noinline)) static int decide(const Value* x) { return policy_decide_bytes(x); }
#else
typedef float Value;
__attribute__((noinline)) static int decide(const Value* x) { return policy_decide(x); }
#endif

/* The build defines PAINTED, the bytes of stack that are watched. */
enum { PAINT = 0xa5 };

int main(void) {
  Value row[POLICY_COLUMNS];
  volatile unsigned char* stack;
#ifdef __AVR__
  stack = (volatile unsigned char*)SP;
#else
  __asm__ volatile("mov %0, sp" : "=r"(stack));
#endif
  for (int depth = 1; depth <= PAINTED; depth++) stack[-depth] = PAINT;
  for (const unsigned char* at = rows; at < rows_end;) {
    for (unsigned i = 0; i < sizeof row; i++) ((unsigned char*)row)[i] = READ(at++);
    print_number('d', decide(row) + 1);
  }
  int depth = PAINTED;
  while (stack[-depth] == PAINT) depth--;
  print_number('s', depth);
  print(policy_class_name(1));
  print(policy_method());
  stop();
  return 0;
}
