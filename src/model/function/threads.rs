//! The table of the functions of threads and of file I/O. A row is a paradigm, a role, whether the functions have a
//! deadline, and their names.
//!
//! Some names are our own. `futex_wait` is the system call, and `python_gil` a wait at the condition of Python's lock.
//! Those that start with `omp_` stand for OpenMP's constructs, whichever runtime has them. A function of file I/O
//! also stands for its variants, as `pread` does for `pread64`, and for the calls that stdio makes.

/// Hands MPI's table and then this one to the macro `list!`.
macro_rules! list_with_threads {
    ($($mpi:tt)*) => {
        list! {
            [$($mpi)*]
            Pthread Lock false pthread_mutex_lock pthread_rwlock_rdlock pthread_rwlock_wrlock pthread_spin_lock mtx_lock;
            Pthread Lock true pthread_mutex_timedlock pthread_rwlock_timedrdlock pthread_rwlock_timedwrlock;
            Pthread Lock true pthread_mutex_clocklock pthread_rwlock_clockrdlock pthread_rwlock_clockwrlock;
            Pthread Lock true mtx_timedlock python_gil;
            Pthread Barrier false pthread_barrier_wait;
            Pthread Condition false pthread_cond_wait sem_wait cnd_wait futex_wait;
            Pthread Condition true pthread_cond_timedwait pthread_cond_clockwait sem_timedwait sem_clockwait;
            Pthread Condition true cnd_timedwait futex_timedwait;
            Pthread Join false pthread_join thrd_join;
            Pthread Join true pthread_timedjoin_np pthread_clockjoin_np;
            Pthread Other false pthread_create thrd_create;
            OpenMp Scope false omp_parallel;
            OpenMp Other false omp_fork;
            OpenMp Barrier false omp_barrier omp_join;
            OpenMp Condition false omp_taskwait;
            OpenMp Lock false omp_critical omp_atomic omp_ordered omp_set_lock;
            OpenMp Idle false omp_idle;
            Io FileIo false read pread readv preadv write pwrite writev pwritev sendfile copy_file_range splice;
            Io FileIo false open fopen close fsync fdatasync ftruncate fallocate flock lockf fcntl;
            Io FileIo false unlink remove rename;
        }
    };
}

pub(super) use list_with_threads;
