/* Included between a header and host_sim/batch.c, which has several calls to each of these functions.
 * Inlining every call would use flash that the user's own program does not need.
 */
#pragma GCC system_header /* suppresses the warning that "noinline" follows "inline" */

#define SINGLE_COPY(function) static __typeof__(function) function __attribute__((noinline))

SINGLE_COPY(STEP);

#ifdef STEP_Q
SINGLE_COPY(STEP_Q);
SINGLE_COPY(QUANTIZE);
#endif

#ifdef LEARN_Q
SINGLE_COPY(LEARN_Q);
#endif
