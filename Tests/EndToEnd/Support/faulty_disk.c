// A disk that misbehaves on request, for LD_PRELOAD. It needs no privileges.
//
// It stands under the files in the folder $FAULTY_DISK_FOLDER, and is steered by files in $FAULTY_DISK_PANEL:
//
//   capacity   The folder's files cannot grow past this many bytes in all.
//   stall      Syncs of the file that this names wait until it is removed, and create `stalled` to say so.
//   fail       Syncs of the file that this names fail with EIO.
//   lie        Syncs succeed and do nothing.
//
// A sync copies its file into the panel's `platter` folder, which therefore holds what a power cut would leave, and
// adds the file's name to `syncs`. Removing and renaming count as durable at once.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

typedef struct {
    char text[PATH_MAX];
} Text;

static const char *folder(void) { return getenv("FAULTY_DISK_FOLDER"); }

static Text in_panel(const char *prefix, const char *name) {
    Text path;
    snprintf(path.text, sizeof path.text, "%s/%s%s", getenv("FAULTY_DISK_PANEL"), prefix, name);
    return path;
}

static Text link_to(int descriptor) {
    Text path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
    return path;
}

// The file's name within the folder, or NULL if it is elsewhere.
static const char *name_at(const char *path) {
    size_t length = strlen(folder());
    return strncmp(path, folder(), length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

static const char *name_of(int descriptor, Text *storage) {
    ssize_t length = readlink(link_to(descriptor).text, storage->text, sizeof storage->text - 1);
    storage->text[length < 0 ? 0 : length] = 0;
    return name_at(storage->text);
}

static bool read_switch(const char *name, Text *value) {
    int file = open(in_panel("", name).text, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    ssize_t length = read(file, value->text, sizeof value->text - 1);
    value->text[length < 0 ? 0 : length] = 0;
    close(file);
    return true;
}

static bool switch_names(const char *name, const char *file) {
    Text value;
    return read_switch(name, &value) && strcmp(value.text, file) == 0;
}

static void note(const char *log, const char *line) {
    int file = open(in_panel("", log).text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    dprintf(file, "%s\n", line);
    close(file);
}

// Syncs

// The copy is made in place, so a kill in the middle leaves it torn, as a power cut in the middle of a sync would.
// It reads through the caller's descriptor if it can, since closing another would drop SQLite's locks on the file.
static void copy_to_platter(int descriptor, const char *name) {
    bool is_readable = (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_WRONLY;
    int source = is_readable ? descriptor : open(link_to(descriptor).text, O_RDONLY | O_CLOEXEC);
    int copy = open(in_panel("platter/", name).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    off_t copied = 0;
    ssize_t count;
    while ((count = sendfile(copy, source, &copied, 1 << 20)) > 0) {}
    if (count < 0 || ftruncate(copy, copied) != 0) abort();
    close(copy);
    if (!is_readable) close(source);
}

int fsync(int descriptor) {
    Text path, unused;
    const char *name = name_of(descriptor, &path);
    if (!name) return REAL(fsync)(descriptor);
    if (switch_names("stall", name)) note("stalled", name);
    while (switch_names("stall", name)) usleep(1000);
    if (switch_names("fail", name)) {
        errno = EIO;
        return -1;
    }
    if (!read_switch("lie", &unused)) copy_to_platter(descriptor, name);
    note("syncs", name);
    return 0;
}

int fdatasync(int descriptor) { return fsync(descriptor); }

int unlink(const char *path) {
    if (name_at(path)) REAL(unlink)(in_panel("platter/", name_at(path)).text);
    return REAL(unlink)(path);
}

int rename(const char *from, const char *to) {
    if (name_at(from) && name_at(to)) {
        Text target = in_panel("platter/", name_at(to));
        if (REAL(rename)(in_panel("platter/", name_at(from)).text, target.text) != 0) REAL(unlink)(target.text);
    }
    return REAL(rename)(from, to);
}

// Room

// Returns false if there is no limit.
static bool measure_room(long long *room) {
    Text capacity;
    DIR *listing = read_switch("capacity", &capacity) ? opendir(folder()) : NULL;
    if (!listing) return false;
    *room = atoll(capacity.text);
    struct stat file;
    for (struct dirent *entry; (entry = readdir(listing));) {
        if (fstatat(dirfd(listing), entry->d_name, &file, 0) == 0 && S_ISREG(file.st_mode)) *room -= file.st_size;
    }
    closedir(listing);
    if (*room < 0) *room = 0;
    return true;
}

// As on a real disk, bytes that a file already has can be overwritten however full it is.
static bool can_reach(int descriptor, off_t end) {
    Text path;
    struct stat file;
    long long room;
    if (fstat(descriptor, &file) != 0 || end <= file.st_size || !name_of(descriptor, &path)) return true;
    return !measure_room(&room) || end - file.st_size <= room;
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t count, off64_t offset) {
    if (can_reach(descriptor, offset + (off_t)count)) return REAL(pwrite64)(descriptor, bytes, count, offset);
    errno = ENOSPC;
    return -1;
}

ssize_t pwrite(int descriptor, const void *bytes, size_t count, off_t offset) {
    return pwrite64(descriptor, bytes, count, offset);
}

int posix_fallocate(int descriptor, off_t offset, off_t length) {
    return can_reach(descriptor, offset + length) ? REAL(posix_fallocate)(descriptor, offset, length) : ENOSPC;
}

int statvfs(const char *path, struct statvfs *status) {
    long long room;
    int result = REAL(statvfs)(path, status);
    if (result == 0 && strcmp(path, folder()) == 0 && measure_room(&room)) {
        status->f_bavail = status->f_bfree = (fsblkcnt_t)room / status->f_frsize;
    }
    return result;
}
