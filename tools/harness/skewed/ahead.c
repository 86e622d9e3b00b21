/* Preloaded, it puts a MongoDB server's wall clock SKEW seconds ahead.
   libfaketime does not serve: mongos hangs with it before its first line of log. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

/* The kernel has the true time, so each wait until a time on the wall clock would last longer by the skew. */
static struct timespec truly(const struct timespec *time) {
    return (struct timespec){time->tv_sec - SKEW, time->tv_nsec};
}

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *until) {
    struct timespec end = truly(until);
    return pthread_cond_clockwait(condition, mutex, CLOCK_REALTIME, &end);
}

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    static long (*real)(long, ...);
    struct timespec end;
    if (!real) {
        real = dlsym(RTLD_NEXT, "syscall");
    }
    if (number == SYS_futex && (b & FUTEX_CLOCK_REALTIME) && d) {
        end = truly((struct timespec *)d);
        d = (long)&end;
    }
    return real(number, a, b, c, d, e, f);
}

int gettimeofday(struct timeval *time, void *zone) {
    int result = syscall(SYS_gettimeofday, (long)time, (long)zone, 0, 0, 0, 0);
    time->tv_sec += SKEW;
    return result;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, (long)time, 0, 0, 0, 0);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) {
        time->tv_sec += SKEW;
    }
    return result;
}
