#ifdef POLICY_NAMES_IN_FLASH
/* Lists of names that nothing reads take no room, but older compilers warn of them. */
#define POLICY_UNUSED __attribute__((unused))

/* The names of a kind lie end to end, after an empty one. */
static inline const char *policy_find_name(const char *text, long index, long count) {
    for (; index >= 0 && index < count; index--) text += strlen_P(text) + 1;
    return text;
}
#else
#define POLICY_UNUSED
#endif
