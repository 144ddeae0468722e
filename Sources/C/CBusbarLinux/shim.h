// What Glibc, the Swift module, leaves out.
#include <sys/eventfd.h>
#include <sys/statvfs.h>
#include <iconv.h>
#include <linux/stat.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <wchar.h>

int wcwidth(wchar_t character);

// When a file was made, in microseconds since 1970, or 0 if its file system does not say.
static inline int64_t busbar_birth_time(const char *path) {
    const int working_folder = -100;
    struct statx status;
    if (syscall(SYS_statx, working_folder, path, 0, STATX_BTIME, &status) != 0 || !(status.stx_mask & STATX_BTIME)) return 0;
    return status.stx_btime.tv_sec * 1000000 + status.stx_btime.tv_nsec / 1000;
}

// The bytes in a pipe that have not been read.
static inline int busbar_unread_bytes(int descriptor, _Bool is_socket) {
    int count = 0;
    return ioctl(descriptor, is_socket ? TIOCOUTQ : FIONREAD, &count) == 0 ? count : 0;
}
