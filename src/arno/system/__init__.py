"""What Arno needs to know of the machine and the network that it runs on."""
