#include <mpack.h>
