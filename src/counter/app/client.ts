import { invalid, show } from '../../base/check.js'
import type { Clock } from '../../base/clock.js'
import { HotlaneError } from '../../base/errors.js'
import type { Client, ClientContext } from '../../runtime/app/client.js'
import type { Remote } from '../../runtime/app/service-port.js'
import { OWNER_SEAT } from '../../runtime/shared/control.js'
import { Arena } from '../shared/arena.js'
import {
  bareOf,
  checkDefinition,
  checkDistinct,
  checkNoOverlap,
  checkStores,
  type Definition,
  idleOptionOf,
  kindOf,
} from '../shared/definition.js'
import { type AnyMeterOptions, checkMeter } from '../shared/meter-definition.js'
import { Patterns } from '../shared/patterns.js'
import type {
  CounterCalls,
  CounterMemory,
  DirectCalls,
  DistinctCalls,
  FlushNotice,
  MeterCalls,
} from '../shared/protocol.js'
import type {
  Counter,
  CounterOptions,
  Distinct,
  DistinctOptions,
  Refused,
  Settled,
  SettledOptions,
} from '../shared/types.js'
import { type Awaiting, ThreadCounter } from './counter.js'
import { Direct } from './direct.js'
import { ThreadDistinct } from './distinct.js'
import { FlushPublisher } from './flush-publisher.js'
import { type AnyMeter, ThreadMeter } from './meter.js'
import { refusedOf } from './refused.js'
import { checkSettled } from './settled.js'
import { Stripe } from './stripe.js'

type Calls = CounterCalls & DistinctCalls & MeterCalls

/** The counters, distinct counts and meters of one thread. They share one set of names. */
export class CounterClient implements Client {
  readonly refused: Refused
  readonly #context: ClientContext
  readonly #memory: CounterMemory
  readonly #stripe: Stripe
  readonly #patterns: Patterns
  readonly #remote: Remote<Calls>
  /** For calls whose time says nothing of the store's. */
  readonly #untimed: Remote<Calls>
  readonly #direct: Direct
  readonly #awaited: Awaiting
  /** Only on the creating thread, so that a flush is published once. */
  readonly #flushes: FlushPublisher | undefined
  readonly #counters = new Map<string, ThreadCounter>()
  readonly #distincts = new Map<string, ThreadDistinct>()
  readonly #meters = new Map<string, ThreadMeter>()

  constructor(context: ClientContext, memory: CounterMemory) {
    this.#context = context
    this.#memory = memory
    this.#patterns = new Patterns(memory.prefix)
    this.#stripe = new Stripe(new Arena(memory.arena), context.seat, () => context.control.wake())
    const remote = context.port.open<Calls & DirectCalls, FlushNotice>('counter', FlushPublisher.publish)
    // Timed here and not by a tracer, so that a read which `maxAge` answers from memory is left out.
    this.#remote = { ...remote, call: (...args) => context.latencies.time('counter', remote.call(...args)) }
    this.#direct = new Direct(context, memory, this.#stripe.arena, remote)
    const { latencies } = context
    this.#awaited = { direct: this.#direct, remote, latencies, hasJournal: memory.folder !== undefined }
    this.#untimed = remote
    this.refused = refusedOf(remote, context.assertOpen)
    if (context.seat === OWNER_SEAT) this.#flushes = new FlushPublisher(context.clock, this.#remote)
  }

  counter(name: string, options: CounterOptions | undefined): Counter {
    const known = this.#counters.get(name)
    if (known && options === undefined) return known
    const wanted = checkDefinition(name, options, this.#memory.prefix)
    const counter = known ?? new ThreadCounter(...this.#open(this.#orBorrowed(wanted, options)), this.#awaited)
    this.#counters.set(name, counter)
    if (options !== undefined) checkSame(wanted, counter.definition)
    return counter
  }

  distinct(name: string, options: DistinctOptions | undefined): Distinct {
    const known = this.#distincts.get(name)
    if (known && options === undefined) return known
    const wanted = checkDistinct(name, options, this.#memory.prefix)
    const distinct = known ?? new ThreadDistinct(...this.#open(this.#orBorrowed(wanted, options)))
    this.#distincts.set(name, distinct)
    if (options !== undefined) checkSame(wanted, distinct.definition)
    return distinct
  }

  meter(name: string, options: AnyMeterOptions | undefined): AnyMeter {
    const known = this.#meters.get(name)
    if (known && options === undefined) return known
    const wanted = options === undefined ? this.#definedMeter(name) : checkMeter(name, options)
    const meter = known ?? new ThreadMeter(...this.#open(wanted))
    this.#meters.set(name, meter)
    checkSame(wanted, meter.definition)
    return meter
  }

  /** Whether a counter of this process may come to keep a total in `key`. */
  mayCountIn(key: string): boolean {
    return this.#patterns.extend(this.#stripe.arena.definitions.all()).match(key) !== undefined
  }

  /** Leaves the writes under way on this thread's connection to the service thread. */
  handOver(): void {
    this.#direct.handOver()
  }

  flush(): Promise<void> {
    this.handOver()
    this.#flushes?.check()
    return this.#remote.call('flush')
  }

  settled(options: SettledOptions): Promise<Settled> {
    return this.#untimed.call('settled', checkSettled(options))
  }

  close(): void {
    this.handOver()
    this.#flushes?.close()
    // When the whole engine ends, so must threads that are too busy counting to hear of it.
    if (this.#context.control.closed) this.#stripe.arena.shutGate()
    this.#stripe.close()
  }

  #definedMeter(name: string): Definition {
    const defined = this.#stripe.arena.definitions.all().find((each) => each.name === name && kindOf(each) === 'meter')
    if (defined) return defined
    throw invalid('meter', `${show(name)} is not a meter of this process; give its options where it is first opened`)
  }

  #orBorrowed(wanted: Definition, options: object | undefined): Definition {
    return options === undefined && this.#memory.stores.registry ? { ...wanted, borrow: 'wanted' } : wanted
  }

  /** Takes the definition that the name has in any thread, or else adds this one. */
  #open(wanted: Definition): [Definition, index: number, prefix: string, Stripe, Remote<Calls>, Clock] {
    const { clock, control, report } = this.#context
    const { definitions } = this.#stripe.arena
    const isNew = !definitions.find(wanted.name)
    if (isNew) checkStores(wanted, this.#memory.stores, this.#memory.folder !== undefined)
    const index = definitions.define(wanted, (others) => checkNoOverlap(wanted, others))
    const all = definitions.all()
    if (index === undefined) {
      throw new HotlaneError('FULL', `counter: no room for more than ${all.length} counters; put what varies in the id`)
    }
    const method = kindOf(all[index])
    if (method !== kindOf(wanted)) {
      const kind = method === 'distinct' ? 'distinct count' : method
      throw invalid('name', `${show(wanted.name)} is a ${kind}; open it with engine.${method}, or choose another name`)
    }
    // The service thread compares it with other processes', even if this one never counts.
    if (isNew) control.wake()
    const idle = isNew && idleOptionOf(wanted)
    // Later, since a listener is often added after the counters.
    if (idle) clock.endOfTick(() => report(idle))
    return [all[index], index, this.#memory.prefix, this.#stripe, this.#remote, clock]
  }
}

function checkSame(wanted: Definition, known: Definition): void {
  // What it has borrowed by now is a matter of timing, and must not decide.
  const defined = JSON.stringify(known.borrow ? bareOf(known) : known)
  if (JSON.stringify(wanted) === defined) return
  const remedy = known.borrow ? 'it was first opened without any, so give them there' : 'pass the same, or none'
  const problem = `${show(known.name)} is already defined with other options, ${defined}; ${remedy}`
  throw invalid(kindOf(known), problem)
}
