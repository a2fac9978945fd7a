<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x00000001,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x00000001" complete_cpuset="0x00000001,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x00000001" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_cpuset="0x00000001,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x00000001" allowed_nodeset="0x00000003">
    <object type="Package" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001">
      <object type="NUMANode" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001"/>
    </object>
    <object type="Package" os_index="1" cpuset="0x00000001,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" complete_cpuset="0x00000001,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" nodeset="0x00000002" complete_nodeset="0x00000002">
      <object type="NUMANode" os_index="1" cpuset="0x00000001,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" complete_cpuset="0x00000001,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      <object type="PU" os_index="992" cpuset="0x00000001,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" complete_cpuset="0x00000001,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[80-8b]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[81-8b]" pci_busid="0000:80:01.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="7.9">
          <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[82-8b]" pci_busid="0000:81:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="7.9">
            <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[8a-8a]" pci_busid="0000:82:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="4.0">
              <object type="PCIDev" pci_busid="0000:8a:00.0" pci_type="0302 [10de:2330] [10de:0000] a1" pci_link_speed="4.0"/>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[8b-8b]" pci_busid="0000:82:01.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="4.0">
              <object type="PCIDev" pci_busid="0000:8b:00.0" pci_type="0302 [10de:2330] [10de:0000] a1" pci_link_speed="4.0"/>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
