// Stands in for the slow database behind the cache. Each process has its own.
import { setTimeout as sleep } from 'node:timers/promises'

const LATENCY_MS = 50
const names = new Map()

export const database = {
  async readProfile(id) {
    await sleep(LATENCY_MS)
    return { id, name: names.get(id) ?? `user ${id}`, loadedAt: new Date(), loadedBy: process.pid }
  },

  async writeProfile(id, { name }) {
    await sleep(LATENCY_MS)
    names.set(id, name)
  },
}
