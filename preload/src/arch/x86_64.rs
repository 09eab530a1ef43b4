//! All that is specific to x86-64 and its System V calling convention.

use std::arch::{asm, naked_asm};
use std::ffi::{c_int, c_long, c_void};

use ranktrace_unwind::Cursor;

use super::{Arguments, OnUnwind, ThreadWord, personality};

/// The name that the kernel gives the clock source behind [`cycles`].
pub const CYCLE_SOURCE: &str = "tsc";
/// `R_X86_64_64`, `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`: the relocations that store a symbol's address.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];
/// How a seccomp filter knows this architecture.
pub const AUDIT_ARCH: u32 = 0xc000_003e;
pub(super) const ARGUMENT_REGISTERS: usize = 6;
/// The words of a `jmp_buf` that hold the stack pointer and the return address.
pub(super) const IN_JUMP_BUFFER: [usize; 2] = [6, 7];

pub fn page() -> usize {
    4096
}

/// A value that shares its pages with nothing else.
#[repr(align(4096))]
pub struct PageAligned<T>(pub T);

/// Where the thread's words are, from the base of `fs`. That is the same in all threads, so a hook asks only once.
#[inline(always)]
fn thread_words() -> usize {
    let offset;
    // SAFETY: reads a word that the dynamic linker has set before any of our code runs.
    unsafe {
        asm!(
            "mov {}, qword ptr [rip + ranktrace_thread_words@GOTTPOFF]",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    offset
}

impl<const OFFSET: usize> ThreadWord<OFFSET> {
    #[inline(always)]
    pub fn get(self) -> usize {
        let word;
        // SAFETY: the offset lies within `ranktrace_thread_words`.
        unsafe {
            asm!(
                "mov {}, qword ptr fs:[{} + {}]",
                lateout(reg) word,
                in(reg) thread_words(),
                const OFFSET,
                options(nostack, readonly, preserves_flags),
            );
        }
        word
    }

    #[inline(always)]
    pub fn set(self, word: usize) {
        // SAFETY: the offset lies within `ranktrace_thread_words`, which only this thread uses.
        unsafe {
            asm!(
                "mov qword ptr fs:[{} + {}], {}",
                in(reg) thread_words(),
                const OFFSET,
                in(reg) word,
                options(nostack, preserves_flags),
            );
        }
    }
}

/// Makes a system call without the C library, so that `errno` stays as it is. An error is returned negated.
///
/// # Safety
/// The call takes these arguments, and changes no memory that is in use.
pub unsafe fn syscall<const N: usize>(number: c_long, arguments: [usize; N]) -> c_long {
    let [a, b, c, d, e, f] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    let result;
    // SAFETY: the kernel changes only these registers, and the memory that the arguments point to.
    unsafe {
        asm!(
            "syscall",
            inout("rax") number => result,
            in("rdi") a,
            in("rsi") b,
            in("rdx") c,
                        in("r10") d,
            in("r8") e,
            in("r9") f,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    result
}

/// The address of the function that an `STT_GNU_IFUNC` symbol stands for.
///
/// # Safety
/// `resolver` is the address of such a symbol, in an object that has been relocated.
pub unsafe fn resolve_indirect(resolver: usize) -> usize {
    // SAFETY: on x86-64 a resolver takes no arguments.
    unsafe { std::mem::transmute::<usize, extern "C" fn() -> usize>(resolver)() }
}

/// Calls `function(argument, way_back)` on the stack that ends at `top`. An unwinder finds its way from there to the
/// caller's frames.
///
/// # Safety
/// The stack is free, large enough and aligned to 16 bytes.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(argument: *mut c_void, function: extern "C" fn(*mut c_void, usize), top: usize) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push rbx",
        "push r12",
        "push r13",
        "push r14",
        "push r15",
        "mov rax, rsi",
        "mov rsi, rbp",
        "mov rsp, rdx",
        "call rax",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Makes a client request of Valgrind, and returns its answer. On a real processor this does nothing, and returns 0.
pub fn ask_valgrind(request: usize, first: usize, second: usize) -> usize {
    let (words, mut answer) = ([request, first, second, 0, 0, 0], 0);
    // SAFETY: the rotations add up to 128 bits, and Valgrind only reads the words.
    unsafe {
        asm!(
            "rol rdi, 3",
            "rol rdi, 13",
            "rol rdi, 61",
            "rol rdi, 51",
            "xchg rbx, rbx",
            in("rax") words.as_ptr(),
            inout("rdx") answer,
            options(nostack),
        );
    }
    answer
}

/// Returns from [`call_on_stack`] at once.
///
/// # Safety
/// `way_back` is what that call gave to the function that this thread is in.
#[unsafe(naked)]
pub unsafe extern "C" fn return_from_stack(way_back: usize) -> ! {
    naked_asm!("lea rsp, [rdi - 40]", "pop r15", "pop r14", "pop r13", "pop r12", "pop rbx", "pop rbp", "ret")
}

/// By how much [`cycles`] advances at a time.
pub fn cycle_step() -> u64 {
    1
}

#[inline(always)]
pub fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Starts to fetch the cache line that lies `AHEAD` bytes after `address`. It need not be mapped.
#[inline(always)]
pub fn prefetch<const AHEAD: usize>(address: usize) {
    // SAFETY: only a hint.
    unsafe { asm!("prefetcht0 [{} + {}]", in(reg) address, const AHEAD, options(nomem, nostack, preserves_flags)) };
}

/// As [`prefetch`], for a line that is about to be written.
#[inline(always)]
pub fn prefetch_to_write<const AHEAD: usize>(address: usize) {
    // SAFETY: only a hint, which processors without it pass over.
    unsafe { asm!("prefetchw [{} + {}]", in(reg) address, const AHEAD, options(nomem, nostack, preserves_flags)) };
}

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// The frame of the function that this is inlined into.
#[inline(always)]
pub fn this_frame() -> Cursor {
    let (address, stack_pointer, frame_pointer);
    // SAFETY: reads registers.
    unsafe {
        asm!(
            "mov rax, rbp",
            "mov rcx, rsp",
            "lea rdx, [rip]",
            "nop",
            out("rax") frame_pointer,
            out("rcx") stack_pointer,
            out("rdx") address,
            options(nomem, nostack, preserves_flags),
        );
    }
    Cursor { address, stack_pointer, frame_pointer: Some(frame_pointer), link: None, is_interrupted: true }
}

/// Calls `setjmp`, and returns the stack pointer and the return address that it has stored.
///
/// # Safety
/// The buffer is larger than a `jmp_buf`, and nothing ever jumps to it.
pub(super) unsafe fn call_setjmp(setjmp: unsafe extern "C" fn(*mut usize) -> c_int, buffer: *mut usize) -> [usize; 2] {
    let (stack_pointer, return_address);
    // SAFETY: the caller owes it.
    unsafe {
        asm!(
            "call {setjmp}",
            "2:",
            "mov rax, rsp",
            "lea rdx, [rip + 2b]",
            setjmp = in(reg) setjmp,
            in("rdi") buffer,
            lateout("rax") stack_pointer,
            lateout("rdx") return_address,
            clobber_abi("C"),
        );
    }
    [stack_pointer, return_address]
}

/// Masks floating-point traps on this thread: a new thread inherits those of its creator.
pub fn mask_float_traps() {
    let default: u32 = 0x1f80;
    // SAFETY: this is the state that Rust code assumes.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &default, options(nostack, readonly)) };
}

/// The six saved registers come first, then the return address, and then the arguments in the stack.
impl Arguments {
    #[inline(always)]
    pub(super) fn at(self, index: usize) -> *mut usize {
        self.0.wrapping_add(index + usize::from(index >= ARGUMENT_REGISTERS))
    }

    #[inline(always)]
    pub fn return_slot(self) -> *const usize {
        self.0.wrapping_add(ARGUMENT_REGISTERS)
    }
}

/// The instructions of a [`trampoline`](super::trampoline).
macro_rules! trampoline_code {
    () => {
        "mov r11d, {index}
         mov r10, [rip + {hooks} + 8 * {place}]
         jmp {entry}"
    };
}
pub(crate) use trampoline_code;

/// The distance from one of the [`trampolines`](super::trampolines) to the next.
pub const TRAMPOLINE_BYTES: usize = 16;

/// The instructions of a row of [`trampolines`](super::trampolines).
macro_rules! trampolines_code {
    () => {
        "2:
         .rept {count}
         3:
         lea r11, [rip + 3b]
         jmp 4f
         .org 3b + 16, 0xcc
         .endr
         4:
         lea r10, [rip + 2b]
         sub r11, r10
         shr r11, 4
         add r11d, {first}
         lea r10, [rip + {hook}]
         jmp {entry}"
    };
}
pub(crate) use trampolines_code;

/// Where all trampolines lead.
#[unsafe(naked)]
pub unsafe extern "C" fn entry() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 56",
        ".cfi_adjust_cfa_offset 56",
        "mov [rsp + 8], rdi",
        "mov [rsp + 16], rsi",
        "mov [rsp + 24], rdx",
        "mov [rsp + 32], rcx",
        "mov [rsp + 40], r8",
        "mov [rsp + 48], r9",
        "lea rdi, [rsp + 8]",
        "mov esi, r11d",
        "call r10",
        "test rdx, rdx",
        "jnz 2f",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "ret",
        ".cfi_adjust_cfa_offset 56",
        "2:",
        "mov r11, rdx",
        "mov rdi, [rsp + 8]",
        "mov rsi, [rsp + 16]",
        "mov rdx, [rsp + 24]",
        "mov rcx, [rsp + 32]",
        "mov r8, [rsp + 40]",
        "mov r9, [rsp + 48]",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "jmp r11",
        ".cfi_endproc",
    )
}

/// Fills the six registers that take arguments from the words at `rdi`.
macro_rules! load_arguments {
    () => {
        "mov rsi, [rdi + 8]
         mov rdx, [rdi + 16]
         mov rcx, [rdi + 24]
         mov r8, [rdi + 32]
         mov r9, [rdi + 40]
         mov rdi, [rdi]"
    };
}

/// Calls `function` with six arguments in registers and `in_stack` more, which must be at least one. The frame has a
/// personality routine of its own, because a Rust destructor may not run in a cancelled thread.
#[unsafe(naked)]
pub(super) unsafe extern "C-unwind" fn forward<U: OnUnwind>(
    words: *const usize,
    function: usize,
    in_stack: usize,
) -> usize {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {personality}",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov r11, rsi",
        "lea rax, [8 * rdx]",
        "and eax, 8",
        "sub rsp, rax",
        "2:",
        "push qword ptr [rdi + 8 * rdx + 48]",
        "dec rdx",
        "jnz 2b",
        load_arguments!(),
        "call r11",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        personality = sym personality::<U>,
    )
}

/// As [`forward`], with no argument in the stack.
#[unsafe(naked)]
pub(super) unsafe extern "C-unwind" fn forward_registers<U: OnUnwind>(words: *const usize, function: usize) -> usize {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {personality}",
        "push rsi",
        ".cfi_adjust_cfa_offset 8",
        load_arguments!(),
        "call [rsp]",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        personality = sym personality::<U>,
    )
}
