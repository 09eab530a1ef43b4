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
    pub fn read(listing: impl BufRead) -> Option<Self> {
        // Some 60,000 names have to be looked up, so their first two bytes are compared first.
        let start = |name: &str| name.as_bytes().first_chunk::<2>().copied();
        let prefixes =
            PREFIXES.iter().flat_map(|&(group, all)| all.split(' ').map(move |one| (start(one), one, group)));
        let (prefixes, mut ranges) = (Vec::from_iter(prefixes), Vec::new());
        let group_of = |name: &str| {
            let name = name.trim_start_matches("asm_").trim_start_matches('_');
            let own = start(name);
            prefixes.iter().find(|&&(first, prefix, _)| first == own && name.starts_with(prefix)).map(|found| found.2)
        };
        for line in listing.lines().map_while(Result::ok) {
            let mut fields = line.split_ascii_whitespace();
            let (address, kind, name) = (u64::from_str_radix(fields.next()?, 16).ok()?, fields.next()?, fields.next()?);
            // Each function has a padding symbol just before it.
            if !kind.eq_ignore_ascii_case("t") || name.starts_with("__pfx_") {
                continue;
            }
            let group = group_of(name);
            match ranges.last() {
                _ if address == 0 => return None,
                // Of two names for one address, that with a group counts.
                Some(&(start, last)) if last == group || (start == address && group.is_none()) => {}
                _ => ranges.push((address, group)),
            }
            if name == "_etext" {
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
