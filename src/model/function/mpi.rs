//! The table of MPI's functions. Their hooks and their [`Spec`](super::Spec)s are generated from it.
//!
//! A row is a group, a shape, the meaning of each argument, and the functions that it describes. The functions after a
//! comma also take a request. Those after a second comma are persistent collectives, which take an info and a request;
//! Open MPI 4 has them under `MPIX_` names.

/// Gives each part of a row a row of its own, with its further arguments in a second pair of brackets.
#[doc(hidden)]
#[macro_export]
macro_rules! split_rows {
    ($then:ident $(
        $group:ident $shape:expr, $arguments:tt
        $($blocking:ident)+ $(, $($nonblocking:ident)+ $(, $($persistent:ident)+)?)?;
    )*) => {
        $then! {$(
            $group $shape, $arguments [] $($blocking)+;
            $(
                $group $shape, $arguments [NewRequest] $($nonblocking)+;
                $($group $shape, $arguments [X NewRequest] $($persistent)+;)?
            )?
        )*}
    };
}

/// Hands the table to the macro `$then`.
#[macro_export]
macro_rules! with_mpi_table {
    ($then:ident) => {
        $crate::split_rows! {
            $then
            Setup Init, [X X] MPI_Init;
            Setup Init, [X X X X] MPI_Init_thread;
            Setup Finalize, [] MPI_Finalize;
            Setup Abort, [X Code] MPI_Abort;
            Setup SessionInit, [X X Handle] MPI_Session_init;
            Setup Finalize, [Handle] MPI_Session_finalize;
            Setup Timed, [X X] MPI_Buffer_detach MPI_Buffer_detach_c;
            Setup Timed, [] MPI_Buffer_flush, MPI_Buffer_iflush;
            Setup Timed, [X X X]
                MPI_Comm_detach_buffer MPI_Comm_detach_buffer_c MPI_Session_detach_buffer MPI_Session_detach_buffer_c;
            Setup Timed, [X]
                MPI_Comm_flush_buffer MPI_Session_flush_buffer, MPI_Comm_iflush_buffer MPI_Session_iflush_buffer;
            Setup CommitType, [Handle] MPI_Type_commit;
            Setup FreeType, [Handle] MPI_Type_free;
            Setup SetName, [Comm Name] MPI_Comm_set_name;
            Setup SetName, [Win Name] MPI_Win_set_name;

            Point Transfer, [Data Count Type Dest Tag Comm]
                MPI_Send MPI_Send_c MPI_Bsend MPI_Bsend_c MPI_Ssend MPI_Ssend_c MPI_Rsend MPI_Rsend_c, MPI_Isend
                MPI_Isend_c MPI_Ibsend MPI_Ibsend_c MPI_Issend MPI_Issend_c MPI_Irsend MPI_Irsend_c MPI_Send_init
                MPI_Send_init_c MPI_Bsend_init MPI_Bsend_init_c MPI_Ssend_init MPI_Ssend_init_c MPI_Rsend_init
                MPI_Rsend_init_c;
            Point Transfer, [RData RCount RType Source RTag Comm Status] MPI_Recv MPI_Recv_c;
            Point Transfer, [RData RCount RType Source RTag Comm NewRequest]
                MPI_Irecv MPI_Irecv_c MPI_Recv_init MPI_Recv_init_c;
            Point Transfer, [Data Count Type Dest Tag RData RCount RType Source RTag Comm Status]
                MPI_Sendrecv MPI_Sendrecv_c;
            Point Transfer, [Data Count Type Dest Tag RData RCount RType Source RTag Comm NewRequest]
                MPI_Isendrecv MPI_Isendrecv_c;
            Point Transfer, [Data Count Type Dest Tag Source RTag Comm Status]
                MPI_Sendrecv_replace MPI_Sendrecv_replace_c;
            Point Transfer, [Data Count Type Dest Tag Source RTag Comm NewRequest]
                MPI_Isendrecv_replace MPI_Isendrecv_replace_c;
            Point Transfer, [X Parts Count Type Dest Tag Comm X NewRequest] MPI_Psend_init;
            Point Transfer, [X X X X Source RTag Comm X NewRequest] MPI_Precv_init;
            Point Timed, [X X] MPI_Pready;
            Point Timed, [X X X] MPI_Pready_range MPI_Pready_list;
            Point Timed, [X X Flag] MPI_Parrived;
            Point Probe, [Source RTag Comm Status] MPI_Probe;
            Point Probe, [Source RTag Comm Flag Status] MPI_Iprobe;
            Point Probe, [Source RTag Comm Message Status] MPI_Mprobe;
            Point Probe, [Source RTag Comm Flag Message Status] MPI_Improbe;
            Point MatchedReceive, [X X X Message Status] MPI_Mrecv MPI_Mrecv_c;
            Point MatchedReceive, [X X X Message NewRequest] MPI_Imrecv MPI_Imrecv_c;

            Request Complete, [Requests Status] MPI_Wait;
            Request Complete, [Requests Flag Status] MPI_Test;
            Request Complete, [N Requests Statuses] MPI_Waitall;
            Request Complete, [N Requests Flag Statuses] MPI_Testall;
            Request Complete, [N Requests Index Status] MPI_Waitany;
            Request Complete, [N Requests Index Flag Status] MPI_Testany;
            Request Complete, [N Requests Done Indices Statuses] MPI_Waitsome MPI_Testsome;
            Request Start, [Requests] MPI_Start;
            Request Start, [N Requests] MPI_Startall;
            Request FreeRequest, [Requests] MPI_Request_free;
            Request Timed, [X] MPI_Cancel;
            Request Timed, [X Flag X] MPI_Request_get_status;
            Request Timed, [X X Flag X] MPI_Request_get_status_all;
            Request Timed, [X X X Flag X] MPI_Request_get_status_any;
            Request Timed, [X X Done X X] MPI_Request_get_status_some;

            Collective Collective(Barrier), [Comm] MPI_Barrier, MPI_Ibarrier, MPI_Barrier_init MPIX_Barrier_init;
            Collective Collective(Bcast), [Data Count Type Root Comm]
                MPI_Bcast MPI_Bcast_c, MPI_Ibcast MPI_Ibcast_c, MPI_Bcast_init MPI_Bcast_init_c MPIX_Bcast_init;
            Collective Collective(Gather), [Buf Count Type RData RCount RType Root Comm]
                MPI_Gather MPI_Gather_c, MPI_Igather MPI_Igather_c, MPI_Gather_init MPI_Gather_init_c MPIX_Gather_init;
            Collective Collective(Gather), [Buf Count Type X RCounts X RType Root Comm]
                MPI_Gatherv MPI_Gatherv_c, MPI_Igatherv MPI_Igatherv_c, MPI_Gatherv_init MPI_Gatherv_init_c
                MPIX_Gatherv_init;
            Collective Collective(Scatter), [Data Count Type RData RCount RType Root Comm]
                MPI_Scatter MPI_Scatter_c, MPI_Iscatter MPI_Iscatter_c, MPI_Scatter_init MPI_Scatter_init_c
                MPIX_Scatter_init;
            Collective Collective(Scatter), [X Counts X Type X X X Root Comm]
                MPI_Scatterv MPI_Scatterv_c, MPI_Iscatterv MPI_Iscatterv_c, MPI_Scatterv_init MPI_Scatterv_init_c
                MPIX_Scatterv_init;
            Collective Collective(Allgather), [Buf Count Type RData RCount RType Comm]
                MPI_Allgather MPI_Allgather_c, MPI_Iallgather MPI_Iallgather_c, MPI_Allgather_init MPI_Allgather_init_c
                MPIX_Allgather_init;
            Collective Collective(Allgather), [Buf Count Type X RCounts X RType Comm]
                MPI_Allgatherv MPI_Allgatherv_c, MPI_Iallgatherv MPI_Iallgatherv_c, MPI_Allgatherv_init
                MPI_Allgatherv_init_c MPIX_Allgatherv_init;
            Collective Collective(Alltoall), [Buf Count Type RData RCount RType Comm]
                MPI_Alltoall MPI_Alltoall_c, MPI_Ialltoall MPI_Ialltoall_c, MPI_Alltoall_init MPI_Alltoall_init_c
                MPIX_Alltoall_init;
            Collective Collective(Alltoall), [Buf Counts X Type X RCounts X RType Comm]
                MPI_Alltoallv MPI_Alltoallv_c, MPI_Ialltoallv MPI_Ialltoallv_c, MPI_Alltoallv_init MPI_Alltoallv_init_c
                MPIX_Alltoallv_init;
            Collective Collective(Alltoall), [Buf Counts X Types X RCounts X RTypes Comm]
                MPI_Alltoallw MPI_Alltoallw_c, MPI_Ialltoallw MPI_Ialltoallw_c, MPI_Alltoallw_init MPI_Alltoallw_init_c
                MPIX_Alltoallw_init;
            Collective Collective(Reduce), [Data X Count Type Op Root Comm]
                MPI_Reduce MPI_Reduce_c, MPI_Ireduce MPI_Ireduce_c, MPI_Reduce_init MPI_Reduce_init_c MPIX_Reduce_init;
            Collective Collective(Allreduce), [Data X Count Type Op Comm]
                MPI_Allreduce MPI_Allreduce_c, MPI_Iallreduce MPI_Iallreduce_c, MPI_Allreduce_init MPI_Allreduce_init_c
                MPIX_Allreduce_init;
            Collective Collective(ReduceScatter), [X X Counts Type Op Comm]
                MPI_Reduce_scatter MPI_Reduce_scatter_c, MPI_Ireduce_scatter MPI_Ireduce_scatter_c,
                MPI_Reduce_scatter_init MPI_Reduce_scatter_init_c MPIX_Reduce_scatter_init;
            Collective Collective(ReduceScatter), [Data X Count Type Op Comm]
                MPI_Reduce_scatter_block MPI_Reduce_scatter_block_c, MPI_Ireduce_scatter_block
                MPI_Ireduce_scatter_block_c, MPI_Reduce_scatter_block_init MPI_Reduce_scatter_block_init_c
                MPIX_Reduce_scatter_block_init;
            Collective Collective(Scan), [Data X Count Type Op Comm]
                MPI_Scan MPI_Scan_c MPI_Exscan MPI_Exscan_c, MPI_Iscan MPI_Iscan_c MPI_Iexscan MPI_Iexscan_c,
                MPI_Scan_init MPI_Scan_init_c MPI_Exscan_init MPI_Exscan_init_c MPIX_Scan_init MPIX_Exscan_init;
            Collective Collective(NeighborGather), [X Count Type X X X Comm]
                MPI_Neighbor_allgather MPI_Neighbor_allgather_c, MPI_Ineighbor_allgather MPI_Ineighbor_allgather_c,
                MPI_Neighbor_allgather_init MPI_Neighbor_allgather_init_c MPIX_Neighbor_allgather_init;
            Collective Collective(NeighborGather), [X Count Type X X X X Comm]
                MPI_Neighbor_allgatherv MPI_Neighbor_allgatherv_c, MPI_Ineighbor_allgatherv MPI_Ineighbor_allgatherv_c,
                MPI_Neighbor_allgatherv_init MPI_Neighbor_allgatherv_init_c MPIX_Neighbor_allgatherv_init;
            Collective Collective(NeighborAlltoall), [X Count Type X X X Comm]
                MPI_Neighbor_alltoall MPI_Neighbor_alltoall_c, MPI_Ineighbor_alltoall MPI_Ineighbor_alltoall_c,
                MPI_Neighbor_alltoall_init MPI_Neighbor_alltoall_init_c MPIX_Neighbor_alltoall_init;
            Collective Collective(NeighborAlltoall), [X Counts X Type X X X X Comm]
                MPI_Neighbor_alltoallv MPI_Neighbor_alltoallv_c, MPI_Ineighbor_alltoallv MPI_Ineighbor_alltoallv_c,
                MPI_Neighbor_alltoallv_init MPI_Neighbor_alltoallv_init_c MPIX_Neighbor_alltoallv_init;
            Collective Collective(NeighborAlltoall), [X Counts X Types X X X X Comm]
                MPI_Neighbor_alltoallw MPI_Neighbor_alltoallw_c, MPI_Ineighbor_alltoallw MPI_Ineighbor_alltoallw_c,
                MPI_Neighbor_alltoallw_init MPI_Neighbor_alltoallw_init_c MPIX_Neighbor_alltoallw_init;

            Communicator Create(Copy(Communicator)), [Comm Handle] MPI_Comm_dup, MPI_Comm_idup;
            Communicator Create(Copy(Communicator)), [Comm X Handle] MPI_Comm_dup_with_info, MPI_Comm_idup_with_info;
            Communicator Create(Child), [Comm X Handle] MPI_Comm_create MPI_Cart_sub MPI_Intercomm_merge;
            Communicator Create(Child), [Comm X X Handle] MPI_Comm_split;
            Communicator Create(Child), [Comm X X X Handle] MPI_Comm_split_type;
            Communicator Create(Child), [Comm X X X X Handle] MPI_Cart_create MPI_Graph_create;
            Communicator Create(Child), [Comm X X X X X X X Handle] MPI_Dist_graph_create;
            Communicator Create(Child), [Comm X X X X X X X X Handle] MPI_Dist_graph_create_adjacent;
            Communicator Create(Subgroup), [Comm X Tag Handle] MPI_Comm_create_group;
            Communicator Create(Meeting), [X X X X Handle] MPI_Comm_create_from_group;
            Communicator Create(Meeting), [Comm X X X X Handle] MPI_Intercomm_create;
            Communicator Create(Meeting), [X X X X X X X Handle] MPI_Intercomm_create_from_groups;
            Communicator Create(Meeting), [X X X Comm Handle] MPI_Comm_accept MPI_Comm_connect;
            Communicator Create(Meeting), [X X X X X Comm Handle X] MPI_Comm_spawn;
            Communicator Create(Meeting), [X X X X X X Comm Handle X] MPI_Comm_spawn_multiple;
            Communicator Create(Meeting), [X Handle] MPI_Comm_join;
            Communicator Free(Communicator), [Handle] MPI_Comm_free MPI_Comm_disconnect;
            Communicator Collective(Barrier), [Comm X] MPI_Comm_set_info;

            OneSided Create(Copy(Window)), [X X X X Comm Handle] MPI_Win_create MPI_Win_create_c;
            OneSided Create(Copy(Window)), [X X X Comm X Handle]
                MPI_Win_allocate MPI_Win_allocate_c MPI_Win_allocate_shared MPI_Win_allocate_shared_c;
            OneSided Create(Copy(Window)), [X Comm Handle] MPI_Win_create_dynamic;
            OneSided Free(Window), [Handle] MPI_Win_free;
            OneSided Access, [Data Count Type Dest X X X Win] MPI_Put MPI_Put_c, MPI_Rput MPI_Rput_c;
            OneSided Access, [RData RCount RType Dest Disp X X Win] MPI_Get MPI_Get_c, MPI_Rget MPI_Rget_c;
            OneSided Access, [X Count Type Dest X X X Op Win]
                MPI_Accumulate MPI_Accumulate_c, MPI_Raccumulate MPI_Raccumulate_c;
            OneSided Access, [X Count Type X RCount RType Dest Disp X X Op Win]
                MPI_Get_accumulate MPI_Get_accumulate_c, MPI_Rget_accumulate MPI_Rget_accumulate_c;
            OneSided Access, [X X Type Dest Disp Op Win] MPI_Fetch_and_op;
            OneSided Access, [X X X Type Dest X Win] MPI_Compare_and_swap;
            OneSided Collective(Barrier), [X Win] MPI_Win_fence;
            OneSided Collective(Barrier), [Win X] MPI_Win_set_info;
            OneSided Access, [LockType Dest X Win] MPI_Win_lock;
            OneSided Access, [Dest Win] MPI_Win_unlock MPI_Win_flush MPI_Win_flush_local;
            OneSided Access, [X Win] MPI_Win_lock_all;
            OneSided Access, [X X Win] MPI_Win_post MPI_Win_start;
            OneSided Access, [Win]
                MPI_Win_unlock_all MPI_Win_flush_all MPI_Win_flush_local_all MPI_Win_sync MPI_Win_complete MPI_Win_wait;
            OneSided Timed, [X Flag] MPI_Win_test;

            Io Create(Copy(File)), [Comm X X X Handle] MPI_File_open;
            Io Free(File), [Handle] MPI_File_close;
            Io Timed, [X X] MPI_File_delete MPI_File_get_size MPI_File_get_position_shared;
            Io Timed, [X X X] MPI_File_seek;
            Io Collective(Barrier), [File] MPI_File_sync;
            Io Collective(Barrier), [File X]
                MPI_File_set_size MPI_File_preallocate MPI_File_set_info MPI_File_set_atomicity;
            Io Collective(Barrier), [File X X] MPI_File_seek_shared;
            Io Collective(Barrier), [File X X X X X] MPI_File_set_view;
            Io Access, [File X RCount RType Status]
                MPI_File_read MPI_File_read_c MPI_File_read_all MPI_File_read_all_c MPI_File_read_shared
                MPI_File_read_shared_c MPI_File_read_ordered MPI_File_read_ordered_c;
            Io Access, [File X X RCount RType Status]
                MPI_File_read_at MPI_File_read_at_c MPI_File_read_at_all MPI_File_read_at_all_c;
            Io Access, [File X RCount RType NewRequest]
                MPI_File_iread MPI_File_iread_c MPI_File_iread_all MPI_File_iread_all_c MPI_File_iread_shared
                MPI_File_iread_shared_c;
            Io Access, [File X X RCount RType NewRequest]
                MPI_File_iread_at MPI_File_iread_at_c MPI_File_iread_at_all MPI_File_iread_at_all_c;
            Io Access, [File X RCount RType]
                MPI_File_read_all_begin MPI_File_read_all_begin_c MPI_File_read_ordered_begin
                MPI_File_read_ordered_begin_c;
            Io Access, [File X X RCount RType] MPI_File_read_at_all_begin MPI_File_read_at_all_begin_c;
            Io Access, [File X Status] MPI_File_read_all_end MPI_File_read_at_all_end MPI_File_read_ordered_end;
            Io Access, [File X Count Type X]
                MPI_File_write MPI_File_write_c MPI_File_write_all MPI_File_write_all_c MPI_File_write_shared
                MPI_File_write_shared_c MPI_File_write_ordered MPI_File_write_ordered_c;
            Io Access, [File X X Count Type X]
                MPI_File_write_at MPI_File_write_at_c MPI_File_write_at_all MPI_File_write_at_all_c;
            Io Access, [File X Count Type NewRequest]
                MPI_File_iwrite MPI_File_iwrite_c MPI_File_iwrite_all MPI_File_iwrite_all_c MPI_File_iwrite_shared
                MPI_File_iwrite_shared_c;
            Io Access, [File X X Count Type NewRequest]
                MPI_File_iwrite_at MPI_File_iwrite_at_c MPI_File_iwrite_at_all MPI_File_iwrite_at_all_c;
            Io Access, [File X Count Type]
                MPI_File_write_all_begin MPI_File_write_all_begin_c MPI_File_write_ordered_begin
                MPI_File_write_ordered_begin_c;
            Io Access, [File X X Count Type] MPI_File_write_at_all_begin MPI_File_write_at_all_begin_c;
            Io Access, [File X X] MPI_File_write_all_end MPI_File_write_at_all_end MPI_File_write_ordered_end;

            Setup Timed, [Level X] MPI_Pcontrol;

            // These ask the launcher or a name server.
            Communicator Timed, [X] MPI_Close_port;
            Communicator Timed, [X X] MPI_Open_port;
            Communicator Timed, [X X X] MPI_Publish_name MPI_Unpublish_name MPI_Lookup_name;

            // Fault tolerance (ULFM). The communicator of `MPIX_Comm_ishrink` is not ready when the call returns, so
            // it is taken note of at its first use.
            Communicator Collective(Barrier), [Comm X] MPIX_Comm_agree, MPIX_Comm_iagree MPIX_Comm_ishrink;
            Communicator Create(Child), [Comm Handle] MPIX_Comm_shrink;
            Communicator Timed, [X] MPIX_Comm_revoke MPIX_Comm_failure_ack;
            Communicator Timed, [X X] MPIX_Comm_failure_get_acked MPIX_Comm_get_failed;
            Communicator Timed, [X X X] MPIX_Comm_ack_failed;

            // MPICH's streams and thread communicators.
            Communicator Create(Copy(Communicator)), [Comm X Handle] MPIX_Stream_comm_create;
            Communicator Create(Copy(Communicator)), [Comm X X Handle] MPIX_Stream_comm_create_multiplex;
            Point Transfer, [Data Count Type Dest Tag Comm X X]
                MPIX_Stream_send MPIX_Stream_send_c, MPIX_Stream_isend MPIX_Stream_isend_c;
            Point Transfer, [RData RCount RType Source RTag Comm X X Status] MPIX_Stream_recv MPIX_Stream_recv_c;
            Point Transfer, [RData RCount RType Source RTag Comm X X NewRequest]
                MPIX_Stream_irecv MPIX_Stream_irecv_c;
            Request Timed, [X] MPIX_Stream_progress;
            Setup Timed, [X] MPIX_Start_progress_thread MPIX_Stop_progress_thread;
            Communicator Collective(Barrier), [Comm X X] MPIX_Threadcomm_init;
            Communicator Timed, [X] MPIX_Threadcomm_start MPIX_Threadcomm_finish;
            Communicator Free(Communicator), [Handle] MPIX_Threadcomm_free;
            // A GPU's queue does their work, and fills in their statuses, after they have returned.
            Point Timed, [X X X X X X] MPIX_Send_enqueue MPIX_Send_enqueue_c;
            Point Timed, [X X X X X X X]
                MPIX_Isend_enqueue MPIX_Isend_enqueue_c MPIX_Recv_enqueue MPIX_Recv_enqueue_c MPIX_Irecv_enqueue
                MPIX_Irecv_enqueue_c;
            Request Timed, [X X] MPIX_Wait_enqueue;
            Request Timed, [X X X] MPIX_Waitall_enqueue;
            Collective Timed, [X X X X X X] MPIX_Allreduce_enqueue MPIX_Allreduce_enqueue_c;
        }
    };
}
