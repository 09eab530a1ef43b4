//! Sorts the kernel's call chains into groups, by the names of its functions.

use std::io::BufRead;

use ranktrace_model::usage::KernelGroup;
use ranktrace_model::usage::KernelGroup::*;

/// How the names start of the functions through which each kind of work passes, less any `asm_` and underscores in
/// front. The first row that fits counts. The entry points among them are those of x86-64 and of aarch64.
const PREFIXES: [(KernelGroup, &str); 13] = [
    (
        PageFault,
        "exc_page_fault do_page_fault do_user_addr_fault handle_mm_fault page_fault do_mem_abort el0_da el0_ia",
    ),
    (Softirq, "do_softirq handle_softirqs"),
    (Irq, "common_interrupt sysvec_ do_IRQ apic_timer_interrupt smp_apic_timer_interrupt handle_irq_event"),
    (Irq, "el0_interrupt el1_interrupt gic_handle_irq"),
    (Exception, "exc_ do_trap do_error_trap"),
    (Signal, "arch_do_signal do_signal get_signal handle_signal send_signal do_send_sig_info group_send_sig_info"),
    (Syscall, "do_syscall_ entry_SYSCALL x64_sys_call syscall_ el0_svc do_el0_svc invoke_syscall"),
    (Scheduler, "schedule finish_task_switch try_to_wake_up do_sched_yield"),
    (Icmp, "icmp_ icmpv6_ ping_v4_ ping_v6_ ping_rcv ping_recvmsg"),
    (Tcp, "tcp_"),
    (Socket, "sock_ sys_send sys_recv sys_connect sys_accept sys_socket unix_ inet_sendmsg inet_recvmsg"),
    (Signal, "x64_sys_rt_sigreturn do_sys_rt_sigreturn x64_sys_kill x64_sys_tgkill"),
    (Signal, "arm64_sys_rt_sigreturn arm64_sys_kill arm64_sys_tgkill"),
];

/// The kernel's text, in address ranges that each belong to one group or none.
pub struct Map(Vec<(u64, Option<KernelGroup>)>);

impl Map {
    /// Reads `/proc/kallsyms`. Returns `None` if that hides its addresses. Modules are left out: their work counts for
    /// the function that called them, and the kernel takes about a microsecond to print each line.
    pub fn read(mut listing: impl BufRead) -> Option<Self> {
        // Some 60,000 names have to be looked up, so the prefixes are sorted by their first bytes.
        let mut prefixes = vec![Vec::new(); 256];
        for (prefix, group) in PREFIXES.iter().flat_map(|&(group, all)| all.split(' ').map(move |one| (one, group))) {
            prefixes[usize::from(prefix.as_bytes()[0])].push((prefix.as_bytes(), group));
        }
        let group_of = |name: &[u8]| {
            let name = name.strip_prefix(b"asm_").unwrap_or(name);
            let name = &name[name.iter().position(|&byte| byte != b'_')?..];
            prefixes[usize::from(name[0])].iter().find(|(prefix, _)| name.starts_with(prefix)).map(|found| found.1)
        };
        let (mut ranges, mut line) = (Vec::new(), Vec::new());
        loop {
            line.clear();
            let Ok(1..) = listing.read_until(b'\n', &mut line) else { break };
            let line = line.trim_ascii_end();
            let (digits, [_, kind, _, name @ ..]) = line.split_at(line.iter().position(|&byte| byte == b' ')?) else {
                return None;
            };
            // Each function has a padding symbol just before it.
            if !kind.eq_ignore_ascii_case(&b't') || name.starts_with(b"__pfx_") {
                continue;
            }
            let group = group_of(name);
            if ranges.last().is_none_or(|&(_, last)| last != group) {
                let address = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().filter(|&it| it != 0)?;
                // Of two names for one address, that with a group counts.
                if group.is_some() || ranges.last().is_none_or(|&(start, _)| start != address) {
                    ranges.push((address, group));
                }
            }
            if name == b"_etext" {
                break;
            }
        }
        ranges.is_sorted_by_key(|range| range.0).then_some(Self(ranges)).filter(|map| !map.0.is_empty())
    }

    /// The groups that a chain is in, each once, innermost first. The time is the first one's own.
    pub fn groups(&self, chain: &[u64]) -> Vec<KernelGroup> {
        let mut groups = Vec::new();
        for (depth, &address) in chain.iter().enumerate() {
            // A return address may be just past the end of its function.
            let address = address.saturating_sub(u64::from(depth != 0));
            let range = self.0.partition_point(|&(start, _)| start <= address).checked_sub(1);
            groups.extend(range.and_then(|at| self.0[at].1).filter(|group| !groups.contains(group)));
        }
        groups
    }
}
