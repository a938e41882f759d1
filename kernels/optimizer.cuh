// args/optimizer.cuh has the formulas, beside the structs that apply them.
#pragma once
#include "args/optimizer.cuh"
#include "common.cuh"
