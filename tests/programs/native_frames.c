/* A library with frames of many kinds, for the unwinder's tests. Its caller catches SIGTRAP and takes a sample there. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* The compiler neither inlines such a function nor changes how it is called. */
#define APART __attribute__((noipa))
#define TRAP() __asm__ volatile("int3" ::: "memory")
/* This keeps a variable in the stack, and a call before it from becoming a jump. */
#define KEEP(pointer) __asm__ volatile("" ::"r"(pointer) : "memory")

APART static void leaf(void) { TRAP(); }

APART static void large(void) {
  char space[20000];
  memset(space, 0, sizeof space), leaf();
  KEEP(space);
}

/* An array of variable size makes the function keep a frame pointer. */
APART static void variable(int size) {
  char space[size];
  memset(space, 0, size), large();
  KEEP(space);
}

APART static void recursive(int depth) {
  depth ? recursive(depth - 1) : variable(100);
  KEEP(0);
}

void nested(int depth) {
  recursive(depth);
  KEEP(0);
}

APART void with_frame_pointers(int depth) {
  char space[depth + 1];
  KEEP(memset(space, 0, depth + 1));
  depth ? with_frame_pointers(depth - 1) : leaf();
  KEEP(space);
}

/* GCC realigns this stack through a register that points to the arguments, which it calls DRAP. */
APART static void realigning(int size) {
  _Alignas(64) char vector[64];
  char space[size];
  KEEP(vector);
  memset(space, 0, size), leaf();
  KEEP(space);
}

APART void realigned(int size) {
  char space[size];
  memset(space, 0, size), realigning(size);
  KEEP(space);
}

APART static void tail_call(int size) { realigned(size); }

/* The trap flag raises SIGTRAP after each instruction, also in the stubs and the resolver that lead to getppid. */
void stepped(int size) {
  char space[size];
  memset(space, 0, size);
  TRAP();
  __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | 0x100);
  __asm__ volatile("nop" ::: "memory"); /* The first trap comes only after the next instruction. */
  tail_call(size), getppid();
  __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~0x100);
  KEEP(space);
}

static void handler(int depth) { nested(depth); }

void signalled(int is_on_own_stack) {
  /* This stack lies above the frames that the signal interrupts. */
  char space[1 << 17];
  stack_t stack = {.ss_sp = space, .ss_size = sizeof space}, before;
  sigaltstack(&stack, &before);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = is_on_own_stack ? SA_ONSTACK : 0}, NULL);
  raise(SIGUSR1);
  sigaltstack(&before, NULL);
}

/* This leaf has no unwind table. It uses the frame pointer for a number, and has a stale return address in its frame. */
void bare(void) __attribute__((visibility("hidden")));
__asm__(".pushsection .text\n"
        "bare: push %rbp; lea 1f(%rip), %rbp; push %rbp; mov $7, %ebp; int3; pop %rbp; pop %rbp; ret\n"
        "call leaf; 1: ud2\n"
        ".popsection");

void without_table(int size) {
  char space[size];
  memset(space, 0, size);
  TRAP();
  bare();
  KEEP(space);
}

/* Two callers with frames of one size put the same functions at the same stack pointers. */
APART static void left(void) {
  large();
  KEEP(0);
}

APART static void elsewhere(void) {
  char space[20000];
  memset(space, 0, sizeof space);
  TRAP();
  KEEP(space);
}

APART static void right(void) {
  elsewhere();
  KEEP(0);
}

void changing(int unused) {
  left(), right();
  KEEP(unused);
}

APART static void reading(int pipe, int size) {
  char space[size];
  memset(space, 0, size);
  TRAP();
  KEEP(read(pipe, space, 1));
}

void sleeping(int pipe) {
  reading(pipe, 300);
  KEEP(0);
}
