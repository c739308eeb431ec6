import { getHeapStatistics } from 'node:v8'

/** The most that this thread's heap can hold. Default bounds are shares of it, so that a small heap is not overrun. */
export const HEAP_BYTES: number = getHeapStatistics().heap_size_limit
