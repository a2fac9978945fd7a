#pragma once

#define HEADRACE_API __attribute__((visibility("default")))
