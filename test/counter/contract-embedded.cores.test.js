import { onEachStore } from '../support/stores.js'
import { contract } from './contract.js'

onEachStore('counter contract', contract, ['memory'])
