//! Runs `tests/programs/native_frames.c` in this process, and keeps what the thread was like at each of its traps.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::LazyLock;

use ranktrace_unwind::{AddressSpace, Cursor, LiveStack, Sample};

/// A thread at a trap.
#[derive(Clone)]
pub struct Moment {
    pub registers: Cursor,
    /// From the stack pointer to the end of the thread's stack.
    pub stack: Vec<u8>,
    /// The stack below the stack pointer, with its address. It has the interrupted frames of a handler with its own
    /// stack.
    pub below: (u64, Vec<u8>),
    /// The addresses of its frames according to the system's unwinder, innermost first. It is empty under the trap
    /// flag, because that unwinder crashes in the epilogue of a realigned frame.
    pub expected: Vec<u64>,
}

impl Moment {
    /// A sample that has at most this many bytes of the stack.
    pub fn sample(&self, bytes: usize) -> Sample<'_> {
        Sample { registers: self.registers, copy: &self.stack[..bytes.min(self.stack.len())], live: LiveStack::Likely }
    }
}

thread_local! {
    static STACK_END: Cell<u64> = const { Cell::new(0) };
    static MOMENTS: RefCell<Vec<Moment>> = const { RefCell::new(Vec::new()) };
}

static MEMORY: LazyLock<File> = LazyLock::new(|| File::open("/proc/self/mem").unwrap());

/// The library traps only where it holds no lock of the allocator's, so this may allocate.
extern "C" fn on_trap(_: c_int, _: *mut libc::siginfo_t, context: &libc::ucontext_t) {
    let [address, stack_pointer, frame_pointer] =
        [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|index| context.uc_mcontext.gregs[index as usize] as u64);
    let mut stack = vec![0; (STACK_END.get() - stack_pointer) as usize];
    MEMORY.read_exact_at(&mut stack, stack_pointer).unwrap();
    let registers =
        Cursor { address, stack_pointer, frame_pointer: Some(frame_pointer), link: None, is_interrupted: true };
    let mut expected = vec![0; 1024];
    let is_stepping = context.uc_mcontext.gregs[libc::REG_EFL as usize] & 0x100 != 0;
    // SAFETY: the list has room for that many addresses.
    let count = if is_stepping { 0 } else { unsafe { libc::backtrace(expected.as_mut_ptr().cast(), 1024) } };
    let mut below = (stack_pointer - (1 << 17), vec![0; if is_stepping { 0 } else { 1 << 17 }]);
    MEMORY.read_exact_at(&mut below.1, below.0).unwrap();
    let expected = expected[..count as usize].iter().copied().skip_while(|&frame| frame != address).collect();
    MOMENTS.with_borrow_mut(|moments| moments.push(Moment { registers, stack, below, expected }));
}

static LIBRARY: LazyLock<usize> = LazyLock::new(|| {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs/native_frames.c");
    let path = format!("{}/native_frames-{}.so", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let flags = ["-O2", "-fomit-frame-pointer", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,-z,lazy"];
    assert!(Command::new("gcc").args(flags).args([source, "-o", &path]).status().unwrap().success());
    // SAFETY: the library has no constructors.
    let library = unsafe { libc::dlopen(CString::new(&*path).unwrap().as_ptr(), libc::RTLD_LAZY) };
    std::fs::remove_file(path).unwrap();
    // SAFETY: all zeros are a valid action.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (on_trap as *const () as usize, libc::SA_SIGINFO);
    // SAFETY: the handler has the signature that the flag asks for.
    assert!(unsafe { libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut()) } == 0 && !library.is_null());
    // SAFETY: the list has room for one address. The first call loads the system's unwinder, which a handler must not.
    unsafe { libc::backtrace([std::ptr::null_mut()].as_mut_ptr(), 1) };
    library as usize
});

/// Calls a function of the library's on this thread, which must not be the main one.
pub fn run(function: &CStr, argument: c_int) -> Vec<Moment> {
    // SAFETY: this has no requirements. In glibc, a thread's descriptor lies just above its stack.
    STACK_END.set(unsafe { libc::pthread_self() });
    // SAFETY: the library stays loaded.
    let function = unsafe { libc::dlsym(*LIBRARY as *mut c_void, function.as_ptr()) };
    // SAFETY: all that the library exports has this signature.
    let function = unsafe { std::mem::transmute::<*mut c_void, Option<extern "C" fn(c_int)>>(function) };
    function.unwrap()(argument);
    MOMENTS.take()
}

/// Calls a function of the library's on a new thread.
pub fn moments(function: &'static CStr, argument: c_int) -> Vec<Moment> {
    std::thread::spawn(move || run(function, argument)).join().unwrap()
}

/// This process, with some of its memory replaced.
#[derive(Clone)]
pub struct Process {
    /// Each segment of code, with the address of its object's `.eh_frame_hdr`.
    code: Vec<(Range<u64>, u64)>,
    /// Bytes that stand for those at an address. Later ones lie over earlier ones.
    pub replaced: Vec<(u64, Vec<u8>)>,
    /// The address and the length of each read so far.
    pub reads: Vec<(u64, usize)>,
    /// Where the thread's stack may be. What `replaced` does not have of that reads as zeros.
    stack: Range<u64>,
}

impl Process {
    pub fn live() -> Self {
        unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, code: *mut c_void) -> c_int {
            // SAFETY: the dynamic linker passes a valid description.
            let object = unsafe { &*object };
            // SAFETY: the description has that many headers.
            let headers = unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
            // SAFETY: this is the list that `live` has passed.
            let code = unsafe { &mut *code.cast::<Vec<(Range<u64>, u64)>>() };
            let start = |header: &libc::Elf64_Phdr| object.dlpi_addr + header.p_vaddr;
            let table = headers.iter().find(|header| header.p_type == libc::PT_GNU_EH_FRAME).map_or(0, start);
            let segments = headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0);
            code.extend(segments.map(|header| (start(header)..start(header) + header.p_memsz, table)));
            0
        }
        LazyLock::force(&LIBRARY);
        let mut code = Vec::new();
        // SAFETY: `add` gets the list that it expects.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut code).cast()) };
        Self { code, replaced: Vec::new(), reads: Vec::new(), stack: 0..0 }
    }

    /// The process while the thread's live stack is that of this moment.
    pub fn at(moment: &Moment) -> Self {
        let (start, length) = (moment.registers.stack_pointer, moment.stack.len() as u64);
        let stack = start - (1 << 20)..(start + length).next_multiple_of(4096);
        Self { replaced: vec![(start, moment.stack.clone())], stack, ..Self::live() }
    }

    /// The process once nothing is left of this moment's stack.
    pub fn after(moment: &Moment) -> Self {
        Self { replaced: Vec::new(), ..Self::at(moment) }
    }
}

impl AddressSpace for Process {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.reads.push((address, bytes.len()));
        assert!(self.reads.len() < 200_000, "the work is not bounded");
        match self.stack.contains(&address) {
            true => bytes.fill(0),
            false => MEMORY.read_exact_at(bytes, address).ok()?,
        }
        for (start, replaced) in &self.replaced {
            let from = replaced.get(address.saturating_sub(*start) as usize..).unwrap_or_default();
            let to = bytes.get_mut(start.saturating_sub(address) as usize..).unwrap_or_default();
            let length = from.len().min(to.len());
            to[..length].copy_from_slice(&from[..length]);
        }
        Some(())
    }

    fn search_table(&mut self, address: u64) -> Option<u64> {
        self.code.iter().find(|(code, _)| code.contains(&address)).map(|&(_, table)| table)
    }
}
