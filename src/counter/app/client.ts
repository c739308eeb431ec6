import type { Client, ClientContext } from '../../runtime/shared/contract.js'
import type { Remote } from '../../runtime/app/service-port.js'
import { invalid, show } from '../../base/check.js'
import { ThreadCounter } from './counter.js'
import { checkDefinition, checkNoOverlap, type Definition, idleOptionOf } from '../shared/definition.js'
import type { CounterCalls } from '../service/calls.js'
import type { CounterMemory } from './setup.js'
import { Arena } from '../shared/arena.js'
import { Definitions } from '../shared/definitions.js'
import { Stripe } from './stripe.js'
import type { Counter, CounterOptions } from '../shared/types.js'

/** The counters of one thread. */
export class CounterClient implements Client {
  readonly #context: ClientContext
  readonly #prefix: string
  readonly #stripe: Stripe
  readonly #definitions: Definitions
  readonly #remote: Remote<CounterCalls>
  readonly #counters = new Map<string, ThreadCounter>()

  constructor(context: ClientContext, { prefix, arena }: CounterMemory) {
    this.#context = context
    this.#prefix = prefix
    this.#stripe = new Stripe(new Arena(arena), context.seat, () => context.control.ring())
    this.#definitions = new Definitions(this.#stripe.arena)
    this.#remote = context.link.open<CounterCalls>('counter')
  }

  counter(name: string, options: CounterOptions | undefined): Counter {
    const known = this.#counters.get(name)
    if (known && options === undefined) return known
    const wanted = checkDefinition(name, options, this.#prefix)
    const counter = known ?? this.#open(wanted)
    const defined = JSON.stringify(counter.definition)
    if (options !== undefined && JSON.stringify(wanted) !== defined) {
      throw invalid(
        'counter',
        `${show(name)} is already defined with other options, ${defined}; pass the same, or none`,
      )
    }
    return counter
  }

  flush(): Promise<void> {
    return this.#remote.call('flush')
  }

  close(): void {
    // When the whole engine ends, so must threads that are too busy counting to hear of it.
    if (this.#context.control.closed) this.#stripe.arena.shutGate()
    this.#stripe.close()
  }

  /** Takes the definition that the name has in any thread, or else adds this one. */
  #open(wanted: Definition): ThreadCounter {
    for (;;) {
      const all = this.#definitions.all()
      const index = all.findIndex(({ name }) => name === wanted.name)
      if (index >= 0) {
        const counter = new ThreadCounter(all[index], index, this.#prefix, this.#stripe, this.#remote)
        this.#counters.set(wanted.name, counter)
        return counter
      }
      checkNoOverlap(wanted, all)
      if (!this.#definitions.append(wanted)) continue
      // The service thread compares it with other processes', even if this one never counts.
      this.#context.control.ring()
      const idle = idleOptionOf(wanted)
      // Later, since a listener is often added after the counters.
      if (idle) process.nextTick(this.#context.report, idle)
    }
  }
}
