/// The whole public API except regroup.cuh. Plain C++20: it needs no CUDA header and no nvcc.
#pragma once

#include <headrace/array_copy.hpp>
#include <headrace/batch.hpp>
#include <headrace/batcher.hpp>
#include <headrace/copy.hpp>
#include <headrace/engine.hpp>
#include <headrace/error.hpp>
#include <headrace/file.hpp>
#include <headrace/memory.hpp>
#include <headrace/operand.hpp>
#include <headrace/park.hpp>
#include <headrace/pipeline.hpp>
#include <headrace/pipeline_report.hpp>
#include <headrace/queue.hpp>
#include <headrace/safetensors.hpp>
#include <headrace/stream.hpp>
#include <headrace/view.hpp>
