/* For programs that include MPE's general header. Of MPE's parts, ranktrace has the logging API alone.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#include "mpe_log.h"
