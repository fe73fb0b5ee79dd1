"""The Linux system calls that a dry run may make. Each has its number on x86-64, and on AArch64 if it exists there."""

MACHINES = ("x86_64", "aarch64")

# With no descriptor open for writing to a file or a socket, these change nothing outside the process.
_HARMLESS = """
    read:0:63 readv:19:65 pread64:17:67 preadv:295:69 preadv2:327:286 write:1:64 writev:20:66 lseek:8:62
    fadvise64:221:223 fsync:74:82 fdatasync:75:83 close:3:57 close_range:436:436 dup:32:23 dup2:33: dup3:292:24
    fcntl:72:25 pipe:22: pipe2:293:59 eventfd2:290:19 sendto:44:206 sendmsg:46:211 recvfrom:45:207 recvmsg:47:212

    stat:4: lstat:6: fstat:5:80 newfstatat:262:79 statx:332:291 statfs:137:43 fstatfs:138:44 access:21:
    faccessat:269:48 faccessat2:439:439 readlink:89: readlinkat:267:78 getdents64:217:61 getxattr:191:8
    lgetxattr:192:9 fgetxattr:193:10 getcwd:79:17 chdir:80:49 fchdir:81:50 umask:95:166

    brk:12:214 mmap:9:222 munmap:11:215 mremap:25:216 msync:26:227 mincore:27:232 mlock:149:228 munlock:150:229
    mbind:237:235 get_mempolicy:239:236 set_mempolicy:238:237 membarrier:324:283

    futex:202:98 set_robust_list:273:99 set_tid_address:218:96 rseq:334:293 prctl:157:167 arch_prctl:158:
    sched_yield:24:124 sched_getaffinity:204:123 sched_setaffinity:203:122 sched_getparam:143:121
    sched_getscheduler:145:120 sched_get_priority_min:147:126 sched_get_priority_max:146:125 exit:60:93
    exit_group:231:94

    nanosleep:35:101 clock_nanosleep:230:115 pause:34: poll:7: ppoll:271:73 select:23: pselect6:270:72
    epoll_create1:291:20 epoll_ctl:233:21 epoll_wait:232: epoll_pwait:281:22 restart_syscall:219:128

    rt_sigaction:13:134 rt_sigprocmask:14:135 rt_sigreturn:15:139 rt_sigpending:127:136 rt_sigtimedwait:128:137
    sigaltstack:131:132 alarm:37: setitimer:38:103 getitimer:36:102

    getpid:39:172 getppid:110:173 gettid:186:178 getpgrp:111: getpgid:121:155 getsid:124:156 getuid:102:174
    geteuid:107:175 getgid:104:176 getegid:108:177 getgroups:115:158 getpriority:140:141 getrlimit:97:163
    getrusage:98:165 times:100:153 getcpu:309:168 sysinfo:99:179 uname:63:160 getrandom:318:278 time:201:
    gettimeofday:96:169 clock_gettime:228:113 clock_getres:229:114
"""
# `seccomp.py` has a rule for each of these, and calls the last one.
_OTHERS = """
    open:2: openat:257:56 ioctl:16:29 mprotect:10:226 madvise:28:233 clone:56:220 clone3:435:435 kill:62:129
    tgkill:234:131 prlimit64:302:261 seccomp:317:277
"""


def harmless(machine: str) -> dict[str, int]:
    return _numbers(_HARMLESS, machine)


def others(machine: str) -> dict[str, int]:
    return _numbers(_OTHERS, machine)


def _numbers(table: str, machine: str) -> dict[str, int]:
    rows = (row.split(":") for row in table.split())
    return {name: int(number) for name, *numbers in rows if (number := numbers[MACHINES.index(machine)])}
