//! The kernel's groups, on made-up listings of its symbols.

use ranktrace_model::usage::KernelGroup;
use ranktrace_model::usage::KernelGroup::*;
use ranktrace_perf::kernel::Map;

const TEXT: u64 = 0xffff_ffff_8100_0000;

fn map(listing: &str) -> Option<Map> {
    Map::read(listing.as_bytes())
}

/// The groups of a chain through these functions, innermost first, in a kernel that has no others.
fn groups(functions: &[&str]) -> Vec<KernelGroup> {
    let starts = || (1..).map(|at| TEXT + 0x100 * at);
    let lines = starts().zip(functions).map(|(at, name)| format!("{:x} t __pfx_{name}\n{at:x} T {name}\n", at - 16));
    let chain: Vec<_> = starts().take(functions.len()).map(|start| start + 0x20).collect();
    map(&lines.collect::<String>()).unwrap().groups(&chain)
}

#[test]
fn each_group_is_known_by_its_functions() {
    let known = [
        (PageFault, "asm_exc_page_fault exc_page_fault do_user_addr_fault handle_mm_fault __do_page_fault"),
        (Syscall, "entry_SYSCALL_64_after_hwframe do_syscall_64 x64_sys_call syscall_exit_to_user_mode"),
        (Irq, "asm_common_interrupt asm_sysvec_apic_timer_interrupt do_IRQ handle_irq_event_percpu"),
        (Softirq, "__do_softirq do_softirq.part.0 handle_softirqs"),
        (Scheduler, "schedule __schedule schedule_timeout finish_task_switch.isra.0 try_to_wake_up"),
        (Exception, "asm_exc_invalid_op exc_general_protection do_trap"),
        (Signal, "arch_do_signal_or_restart get_signal __send_signal_locked __do_sys_rt_sigreturn __x64_sys_tgkill"),
        (Socket, "sock_write_iter __sys_sendto inet_recvmsg unix_stream_sendmsg"),
        (Tcp, "tcp_sendmsg __tcp_transmit_skb tcp_v4_rcv"),
        (Icmp, "icmp_rcv __icmp_send icmpv6_rcv ping_v4_sendmsg"),
    ];
    for (group, functions) in known {
        functions.split(' ').for_each(|function| assert_eq!(groups(&[function]), [group], "{function}"));
    }
    assert_eq!(groups(&["memcpy", "vfs_read", "mptcp_sendmsg", "vsock_poll", "queue_work_on"]), []);
}

#[test]
fn nested_groups_come_innermost_first_and_each_once() {
    let loopback = "memcpy tcp_v4_rcv ip_rcv handle_softirqs tcp_sendmsg __sys_sendto do_syscall_64 entry_SYSCALL_64";
    assert_eq!(groups(&loopback.split(' ').collect::<Vec<_>>()), [Tcp, Softirq, Socket, Syscall]);
    assert_eq!(groups(&["clear_page_erms", "handle_mm_fault", "vfs_read", "do_syscall_64"]), [PageFault, Syscall]);
}

#[test]
fn a_return_address_at_a_functions_end_belongs_to_that_function() {
    let map = map("1000 T schedule\n1100 T tcp_poll\n1200 T _etext\n").unwrap();
    assert_eq!(map.groups(&[0x1100]), [Tcp]);
    assert_eq!(map.groups(&[0x1180, 0x1100]), [Tcp, Scheduler]);
}

#[test]
fn addresses_outside_the_text_have_no_group() {
    let map =
        map("0 A fixed_percpu_data\n1000 T schedule\n1100 T _etext\n2000 D tcp_hashinfo\n9000 t tcp_bbr\t[bbr]\n");
    let map = map.unwrap();
    assert_eq!(map.groups(&[0xfff, 0, 0x1101, 0x2008, 0x9008, u64::MAX]), []);
    assert_eq!(map.groups(&[0x9008, 0x1008]), [Scheduler], "a module's work counts for its caller");
}

#[test]
fn of_two_names_for_one_address_that_with_a_group_counts() {
    for names in [["__sched_text_start", "__schedule"], ["__schedule", "__sched_text_start"]] {
        let listing = format!("1000 T memcpy\n1100 T {}\n1100 t {}\n1200 T memset\n", names[0], names[1]);
        let map = map(&listing).unwrap();
        assert_eq!([0x10ff, 0x1100, 0x1200].map(|address| map.groups(&[address])), [vec![], vec![Scheduler], vec![]]);
    }
}

#[test]
fn a_listing_that_is_hidden_empty_unsorted_or_malformed_gives_no_map() {
    let hidden = "0000000000000000 T _stext\n0000000000000000 T schedule\n";
    for listing in
        [hidden, "", "2000 D jiffies\n", "2000 T schedule\n1000 T tcp_poll\n", "1000 T\n", "here T schedule\n"]
    {
        assert!(map(listing).is_none(), "{listing}");
    }
}
