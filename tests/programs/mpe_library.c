/* With -DLIBRARY, a library that logs by MPE's API. Without, a program that knows nothing of that. */
#ifdef LIBRARY
#define CLOG_NOMPI
#include <mpe_log.h>

void work(void) {
  MPE_Describe_event(5000, "from a library", "red");
  MPE_Log_bare_event(5000);
}
#else
void work(void);

int main(void) { work(); }
#endif
