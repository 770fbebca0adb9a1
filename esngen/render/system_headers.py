"""The headers that an exported header would shadow on the include path, as lowercase file stems."""

_NAMES_BY_SOURCE = {
    "ISO C": """
        assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg
        stdatomic stdbit stdbool stdckdint stdcountof stddef stdfix stdint stdio stdlib stdnoreturn string
        tgmath threads time uchar wchar wctype""",
    "POSIX": """
        aio cpio devctl dirent dlfcn endian fcntl fmtmsg fnmatch ftw glob grp iconv langinfo libgen libintl
        monetary mqueue ndbm netdb nl_types poll pthread pwd regex sched search semaphore spawn strings
        stropts syslog tar termios trace ulimit unistd utime utmpx wordexp""",
    "glibc, newlib, picolibc and avr-libc": """
        aliases alloca ar argp argz byteswap crypt elf envlock envz err error execinfo fastmath features
        fpu_control fstab fts gconv getopt gshadow ieee754 ieeefp ifaddrs lastlog link malloc mcheck memory
        mntent newlib nss obstack paths picolibc picotls printf proc_service pty re_comp reent regdef regexp
        resolv semihost sgtty shadow stab stdio_ext syscall sysexits termio thread_db ttyent ucontext unctrl
        utmp values wait""",
    "macOS and Windows": """
        availability block conio corecrt crtdefs direct dos excpt intrin io process runetype sal share tchar
        vadefs vcruntime windows xlocale""",
    # The standard C++ headers have no suffix, so NAME.h cannot shadow them.
    "compilers and C++ runtimes": """
        arm_acle arm_fp16 arm_mve arm_neon cpuid cxxabi emmintrin gcov immintrin mm_malloc mmintrin new omp
        quadmath riscv_vector syslimits typeinfo unwind varargs x86intrin xmmintrin""",
    "Arduino cores": """
        arduino binary client esp hardwareserial hardwareserial_private ipaddress pgmspace pins_arduino
        pluggableusb print printable ringbuffer server stream tone uart udp usbapi usbcore usbdesc variant
        wcharacter winterrupts wiring wiring_analog wiring_constants wiring_digital wiring_private wmath
        wprogram wstring""",
    "Arduino's bundled libraries": """
        eeprom ethernet firmata fs hid keyboard liquidcrystal mouse preferences sd servo softwareserial spi
        stepper tft wifi wire""",
}

SYSTEM_HEADER_STEMS = frozenset(" ".join(_NAMES_BY_SOURCE.values()).split())
