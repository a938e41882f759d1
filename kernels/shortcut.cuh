// args/shortcut.cuh has the formulas, beside the structs that apply them.
#pragma once
#include "args/shortcut.cuh"
#include "common.cuh"
