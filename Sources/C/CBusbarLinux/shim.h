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

// Asks only for the fields in the mask. Once a file's times have been asked for, its next write must store new ones.
static inline _Bool busbar_statx(const char *path, unsigned mask, struct statx *status) {
    const int working_folder = -100;
    return syscall(SYS_statx, working_folder, path, 0, mask, status) == 0;
}

// The bytes in a pipe that have not been read.
static inline int busbar_unread_bytes(int descriptor, _Bool is_socket) {
    int count = 0;
    return ioctl(descriptor, is_socket ? TIOCOUTQ : FIONREAD, &count) == 0 ? count : 0;
}
