/* The tables stay in flash. On AVR that takes PROGMEM, and instructions of its own to read them.
 * Elsewhere, or to change that, define POLICY_STORAGE as a qualifier or a section attribute. If
 * plain loads cannot read there, define POLICY_COPY(to, from, bytes) too. */
#if defined(__AVR__) && !defined(POLICY_STORAGE)
#include <avr/pgmspace.h>
#define POLICY_STORAGE PROGMEM
#define POLICY_COPY memcpy_P
#ifndef POLICY_NAMES_IN_RAM
#define POLICY_NAMES_IN_FLASH
#endif
#endif

#ifndef POLICY_STORAGE
#define POLICY_STORAGE
#endif

#ifdef POLICY_COPY
#define POLICY_LOAD(to, from) POLICY_COPY(&(to), &(from), sizeof(to))
#else
#define POLICY_LOAD(to, from) (to) = (from)
#endif
