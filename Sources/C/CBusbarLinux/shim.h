// What Glibc, the Swift module, leaves out.
#include <sys/eventfd.h>
#include <sys/statvfs.h>
