/* A library to preload, whose _setjmp and _longjmp hide addresses as glibc's do, but with a key that lies elsewhere. */
#define KEY "movabs $0x5a17c3e90b24d68f, %r8\n"

__asm__(".globl _setjmp\n.type _setjmp, @function\n_setjmp:\n" KEY
        "mov %rbx, (%rdi)\n mov %rbp, 8(%rdi)\n mov %r12, 16(%rdi)\n mov %r13, 24(%rdi)\n"
        "mov %r14, 32(%rdi)\n mov %r15, 40(%rdi)\n"
        "lea 8(%rsp), %rax\n xor %r8, %rax\n rol $17, %rax\n mov %rax, 48(%rdi)\n"
        "mov (%rsp), %rax\n xor %r8, %rax\n rol $17, %rax\n mov %rax, 56(%rdi)\n"
        "xor %eax, %eax\n ret\n"

        ".globl _longjmp\n.type _longjmp, @function\n_longjmp:\n" KEY
        "mov (%rdi), %rbx\n mov 8(%rdi), %rbp\n mov 16(%rdi), %r12\n mov 24(%rdi), %r13\n"
        "mov 32(%rdi), %r14\n mov 40(%rdi), %r15\n"
        "mov 48(%rdi), %rcx\n ror $17, %rcx\n xor %r8, %rcx\n"
        "mov 56(%rdi), %rdx\n ror $17, %rdx\n xor %r8, %rdx\n"
        "mov %esi, %eax\n mov %rcx, %rsp\n jmp *%rdx\n");
