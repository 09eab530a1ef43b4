//! The table of pthread's functions. A row is a role, whether the functions have a deadline, and their names.

/// Hands MPI's table and then this one to the macro `list!`.
macro_rules! list_with_pthread {
    ($($mpi:tt)*) => {
        list! {
            [$($mpi)*]
            Lock false pthread_mutex_lock pthread_rwlock_rdlock pthread_rwlock_wrlock pthread_spin_lock;
            Lock true pthread_mutex_timedlock pthread_rwlock_timedrdlock pthread_rwlock_timedwrlock;
            Lock true pthread_mutex_clocklock pthread_rwlock_clockrdlock pthread_rwlock_clockwrlock;
            Barrier false pthread_barrier_wait;
            Condition false pthread_cond_wait sem_wait;
            Condition true pthread_cond_timedwait pthread_cond_clockwait sem_timedwait sem_clockwait;
            Join false pthread_join;
            Join true pthread_timedjoin_np pthread_clockjoin_np;
            Other false pthread_create;
        }
    };
}

pub(super) use list_with_pthread;
