"""A rebuild compiles only the changed files, even if the headers' directory changes."""

import shutil

import pytest

pytestmark = [pytest.mark.sandbox, pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")]

# As in an isolated build, the headers are in a new directory each time.
BUILD = """
    headers=$(mktemp -d)/site-packages/dependency
    mkdir -p "$headers" && cp value.h "$headers"
    export CCACHE_STATSLOG=~/statistics
    for name in one main; do CCACHE_DISABLE=1 cc -I"$headers" -MMD -MF $name.d -c $name.c; done
    grep -q "$headers/value.h" one.d
    cc one.o main.o -o program
"""
ONE = "#include <value.h>\nint one(void) {{ return VALUE + {}; }}\n"
MAIN = '#include <stdio.h>\nint one(void);\nint main(void) { printf("%d", one()); }\n'


def test_only_changed_sources_are_compiled(project):
    project.write({"main.c": MAIN, "value.h": "#define VALUE 10\n"})
    project.workflow(BUILD, "echo saw $(./program) $(grep -c ^cache_miss ~/statistics); exit 1")
    assert [project.write({"one.c": ONE.format(n)}).run().seen for n in (1, 2, 1)] == [
        ["11 2"],
        ["12 1"],
        ["11 0"],
    ]
    assert project.write({"value.h": "#define VALUE 20\n"}).run().seen == ["21 1"]
    broken = project.write({"value.h": "#error broken\n"}).run()
    assert "site-packages/dependency/value.h:1:2: error: #error broken" in broken.cell["output"]


def test_new_header_shadows_header_of_same_name(project):
    project.write({"main.c": MAIN, "one.c": ONE.format(0), "second/value.h": "#define VALUE 1\n"})
    project.write({"first/other.h": "\n"})
    project.workflow("cc -Ifirst -Isecond -c one.c && cc one.o main.c", "echo saw $(./a.out); exit 1")
    assert project.run().seen == ["1"]
    assert project.write({"first/value.h": "#define VALUE 2\n"}).run().seen == ["2"]


def test_build_outputs_contain_real_package_path(project):
    project.write({"one.c": ONE.format(0) + "char *data = DATA;\n"})
    build = """
        directory=~/site-packages/dependency
        mkdir -p $directory && echo 'static int f(void) { return 1; }
        #define VALUE f()' > $directory/value.h
        cc -I$directory -DDATA=\\"$directory\\" -c one.c -o plain.o
        cc -I$directory -DDATA=0 --coverage -c one.c
        cc -I$directory -DDATA=0 -Wp,-MD,one.d -c one.c
    """
    project.workflow(build, "echo saw $(grep -L site-packages/dependency plain.o one.gcno one.d).; exit 1")
    assert project.run().seen == ["."]
